from twinspark.cli import main

main()
