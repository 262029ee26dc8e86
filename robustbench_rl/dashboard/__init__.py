"""The Streamlit app. It shows what `leaderboard` works out from result files, and imports no torch."""
