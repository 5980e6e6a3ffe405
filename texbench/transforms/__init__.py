"""Operations from `Image` to `Image`: channel selection, intensity scaling, degradation."""
