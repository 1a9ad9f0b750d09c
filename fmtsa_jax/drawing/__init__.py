"""Network pictures as plain shapes. Matplotlib draws them for papers; the report writes them as SVG, much faster."""
