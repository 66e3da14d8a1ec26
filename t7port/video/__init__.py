"""Frame folders and video files behind one interface; cropping, resizing and drawing. Nothing here imports torch."""
