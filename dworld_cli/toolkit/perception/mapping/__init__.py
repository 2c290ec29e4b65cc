"""From views to range images, the table, and one fused point cloud."""
