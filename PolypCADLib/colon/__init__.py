"""The colon in a scan: lumen, cleansing, surface, centreline, segments and the matching of two positions."""
