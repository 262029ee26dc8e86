"""What `robustbench-rl app` gives to Streamlit."""

from robustbench_rl.dashboard.main import main

if __name__ == "__main__":
    main()
