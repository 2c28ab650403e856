"""Pages and plots that show a run or a sweep."""
