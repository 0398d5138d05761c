"""Every decision on what a search runs next. The rest of tuning/ knows only `scheduler.Scheduler`."""
