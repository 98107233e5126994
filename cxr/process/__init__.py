"""How cxr's own processes start, report progress and end."""
