from streetshift.cli import main

main()
