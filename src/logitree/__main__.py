from logitree.cli import main

main()
