"""The files that other tools keep boxes in: COCO, YOLO, Pascal VOC, CVAT and labelme."""
