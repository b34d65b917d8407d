name: napari-brickpool
display_name: Brick pool
categories: ["IO", "Visualization"]
contributions:
  commands:
    - id: napari-brickpool.get_reader
      title: Open sidecars or Zarr stores in a brick pool
      python_name: napari_brickpool.ui.plugin.reader:get_reader
    - id: napari-brickpool.dock
      title: Brick pool
      python_name: napari_brickpool.ui.docks.main.dock:BrickPoolDock
    - id: napari-brickpool.inspect
      title: Inspect
      python_name: napari_brickpool.ui.docks.inspect.dock:InspectDock
    - id: napari-brickpool.compare
      title: Compare
      python_name: napari_brickpool.ui.docks.compare:CompareDock
    - id: napari-brickpool.marks
      title: Marks
      python_name: napari_brickpool.ui.docks.marks:MarksDock
    - id: napari-brickpool.sheets
      title: Sheets
      python_name: napari_brickpool.ui.docks.sheets.dock:SheetsDock
    - id: napari-brickpool.trace
      title: Trace
      python_name: napari_brickpool.ui.docks.trace.dock:TraceDock
    - id: napari-brickpool.pack
      title: Pack
      python_name: napari_brickpool.ui.docks.pack:PackWidget
    - id: napari-brickpool.write_layer
      title: Save a layer as a sidecar
      python_name: napari_brickpool.ui.plugin.writer:write_layer
    - id: napari-brickpool.write_folder
      title: Save layers into a folder
      python_name: napari_brickpool.ui.plugin.writer:write_folder
    - id: napari-brickpool.write_points
      title: Save points as point collections or as an umbilicus
      python_name: napari_brickpool.ui.plugin.writer:write_points
    - id: napari-brickpool.write_surface
      title: Save the chosen surface as tifxyz
      python_name: napari_brickpool.ui.plugin.writer:write_surface
  writers:
    - command: napari-brickpool.write_points
      display_name: Points for VC3D
      layer_types: ["points"]
      filename_extensions: [".json"]
    # It takes one layer. Listing six types leaves SVG the default for all Vectors layers.
    - command: napari-brickpool.write_surface
      display_name: tifxyz surface
      layer_types: ["vectors", "labels?", "points?", "shapes?", "surface?", "tracks?"]
      filename_extensions: [".tifxyz"]
    - command: napari-brickpool.write_layer
      display_name: Sidecar
      layer_types: ["image"]
      filename_extensions: [".respool"]
    # napari prefers writers that have an extension, and then those that list the fewest types.
    # The first two are the dialog's default, ahead of SVG, which lists five.
    - command: napari-brickpool.write_folder
      display_name: Folder
      layer_types: ["image+", "labels*", "points*", "shapes*"]
      filename_extensions: [".layers"]
    - command: napari-brickpool.write_folder
      display_name: Folder
      layer_types: ["image+", "vectors+", "points*", "shapes*"]
      filename_extensions: [".layers"]
    - command: napari-brickpool.write_folder
      display_name: Folder
      layer_types: ["image+", "vectors+", "labels+", "points*", "shapes*"]
      filename_extensions: [".layers"]
    # These take a name with no extension, ahead of napari's own folder writer, which lists four.
    # No set of layers matches two of them.
    - command: napari-brickpool.write_folder
      display_name: Folder
      layer_types: ["image+", "points*", "shapes*"]
    - command: napari-brickpool.write_folder
      display_name: Folder
      layer_types: ["image+", "labels+", "points*"]
    - command: napari-brickpool.write_folder
      display_name: Folder
      layer_types: ["image+", "labels+", "shapes+"]
    - command: napari-brickpool.write_folder
      display_name: Folder
      layer_types: ["image+", "labels+", "points+", "shapes+"]
    - command: napari-brickpool.write_folder
      display_name: Folder
      layer_types: ["image+", "vectors+", "labels*", "points*", "shapes*"]
  readers:
    - command: napari-brickpool.get_reader
      accepts_directories: true
      filename_patterns:
        - "meta.json"
        - "*/meta.json"
        - "*.lasagna.json"
        - "*.brickpool.json"
        - "http://*"
        - "https://*"
        - "s3://*"
        - "brickpool://synthetic-scroll"
        - "brickpool://synthetic-scan"
  widgets:
    - command: napari-brickpool.dock
      display_name: Brick pool
    - command: napari-brickpool.inspect
      display_name: Inspect
    - command: napari-brickpool.compare
      display_name: Compare
    - command: napari-brickpool.marks
      display_name: Marks
    - command: napari-brickpool.sheets
      display_name: Sheets
    - command: napari-brickpool.trace
      display_name: Trace
    - command: napari-brickpool.pack
      display_name: Pack
  sample_data:
    # An address, not a command: the reader then makes and loads it in the background.
    - key: synthetic_scroll
      display_name: Synthetic scroll
      uri: brickpool://synthetic-scroll
      reader_plugin: napari-brickpool
    - key: synthetic_scan
      display_name: Synthetic scan
      uri: brickpool://synthetic-scan
      reader_plugin: napari-brickpool
