name: napari-brickpool
display_name: Brick pool
categories: ["IO", "Visualization"]
contributions:
  commands:
    - id: napari-brickpool.get_reader
      title: Open sidecars in a brick pool
      python_name: napari_brickpool.ui.reader:get_reader
    - id: napari-brickpool.dock
      title: Brick pool
      python_name: napari_brickpool.ui.dock:BrickPoolDock
  readers:
    - command: napari-brickpool.get_reader
      accepts_directories: true
      filename_patterns: ["meta.json", "*/meta.json", "brickpool://synthetic-scroll"]
  widgets:
    - command: napari-brickpool.dock
      display_name: Brick pool
  sample_data:
    # An address, not a command: the reader then makes and loads it in the background.
    - key: synthetic_scroll
      display_name: Synthetic scroll
      uri: brickpool://synthetic-scroll
      reader_plugin: napari-brickpool
