"""The leaderboard: streamlit run app/main.py [-- DIR...]"""

from pathlib import Path

from robustbench_rl.dashboard.main import main

main(published=Path(__file__).resolve().parents[1] / "leaderboards")
