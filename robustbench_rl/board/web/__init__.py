"""The leaderboard as HTML, for the app and for the page that `report` writes."""
