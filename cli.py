"""Run cfsql from a checkout: python cli.py --help"""

from cfsql.cli.app import main

if __name__ == "__main__":
    main()
