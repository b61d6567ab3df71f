"""Reads objects from COCO, YOLO, Pascal VOC, CVAT and labelme files, and writes them as COCO or YOLO.

The readers are our own because `globox`, `supervision` and `pycocotools` each misread over a fifth of our test files
without an error, such as those with rotated boxes or key points.
"""
