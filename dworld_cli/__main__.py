from dworld_cli.cli.app import main

main()
