"""A study: what to try next, running each trial, resuming, and the final choice. `study.run_study` is the way in."""
