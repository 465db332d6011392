from tokbin.cli import main

main()
