from sb3_xrl.cli import main

main()
