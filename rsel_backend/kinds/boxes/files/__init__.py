"""The files that other tools keep boxes in: COCO, YOLO and Pascal VOC."""
