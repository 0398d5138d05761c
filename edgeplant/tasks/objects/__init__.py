"""Objects are found as boxes (`detect`), or as boxes with a mask each (`instances`)."""
