"""Users' files: `formats` opens one as a Table, and `reading` finds the variables in it."""
