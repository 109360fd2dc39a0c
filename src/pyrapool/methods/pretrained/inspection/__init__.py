"""The inspection branch: find the part, read it in a few views, and compare those with good parts."""
