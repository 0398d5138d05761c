from edgeplant.cli import main

main()
