from hangscope._cli import main

main()
