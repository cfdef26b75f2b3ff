from fedtutor.cli import main

main()
