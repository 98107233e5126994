"""Reading a label table, and joining its rows to images."""
