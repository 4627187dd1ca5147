from leafscar.cli import main

main()
