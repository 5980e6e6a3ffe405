# Ojala et al., 2002. Unrotated training images under the inca illuminant; rotated test images.
title: Outex TC10
dataset:
  folder: Outex_TC_00010
  images: 4320
  pixels: 16384
  sha256: def27e120cd5ce24985b2d6d3e8d05d93b9567c783f317b60240a49ca46a1dd8
  lists_sha256: dbb20ac57b41b7536c27770009d14efc3ee4e8e139bb5604fa393194c9b34189
  problems: { tc10: "000" }
  files:
    - ['Outex[-_ ]?TC[-_ ]?0*10/(?:images/)?(\d{6}\.(?:ras|bmp))', 'images/{0}']
    - ['Outex[-_ ]?TC[-_ ]?0*10/(00\d/(?:train|test|classes)\.txt)', '{0}']
  sources:
    - - http://www.outex.oulu.fi/temp/gz/Outex_TC_00010.tar.gz
    - - https://codeload.github.com/mayankmtg/Texturoid_texture_classifier/tar.gz/aae3e1c7a1976c00c89b3166abfa272c192faac2
