from hkm.cli import main

main()
