from napari_brickpool.cli.app import main

main()
