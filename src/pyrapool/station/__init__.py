"""A model on a production line: the station with its cameras and links, and the watched folder."""
