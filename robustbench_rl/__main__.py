from robustbench_rl.cli import main

main()
