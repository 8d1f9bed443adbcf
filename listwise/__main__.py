from listwise.cli import main

main()
