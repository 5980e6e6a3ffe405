# Ojala et al., 2002. Unrotated training images under the inca illuminant; rotated test images.
title: Outex TC12
dataset:
  folder: Outex_TC_00012
  images: 9120
  pixels: 16384
  sha256: 452e4f24e4e2a3e14d501f68e71af0574db8c4222722d92302f37d4f6d828b25
  lists_sha256: 4d264d1e9759051d542a1705131492bfdaab5ad021f92b8e7376bf0cc4ed3a73
  problems: { tl84: "000", horizon: "001" }
  files:
    - ['Outex[-_ ]?TC[-_ ]?0*12/(?:images/)?(\d{6}\.(?:ras|bmp))', 'images/{0}']
    - ['Outex[-_ ]?TC[-_ ]?0*12/(00\d/(?:train|test|classes)\.txt)', '{0}']
  sources:
    - - http://www.outex.oulu.fi/temp/gz/Outex_TC_00012.tar.gz
    - - https://codeload.github.com/cccc1412/lpcellnn/tar.gz/0c4e8e772781b32c64cafa3c3ecf3c8d8fd384c0 # image files
      - https://codeload.github.com/stc-cqupt/letrist/tar.gz/7f04fdbe729f317d945d1b8f47d27de1799baf88 # list files
