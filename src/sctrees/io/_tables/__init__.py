"""Read delimited text and workbooks whose dialect, header and orientation are unknown.

`sheets` yields the rows, `headers` assigns roles to the columns, `parsing` converts the fields, and `table` combines
the three steps.
"""
