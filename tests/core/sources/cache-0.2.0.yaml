# A model cache as release 0.2.0 left it: what the source had, the pins, and each file of the folder.
# Later versions must open it as it is: never regenerate this file.
source:
  digest.gguf: GGUF pinned by its digest
  etag.gguf: GGUF pinned by its ETag
  split-00001-of-00002.gguf: GGUF first shard
  split-00002-of-00002.gguf: GGUF second shard
  cut.gguf: GGUF whose download was cut short
pins:
  digest:
  - url: s3://models/digest.gguf
    size: 25
    sha256: e3769759cc6fc0afd501c68c2edccb341cc61c0f52a438bcdeb4a7d60fce1dfe
  etag:
  - url: s3://models/etag.gguf
    size: 23
    etag: '"1799076252575863547"'
  split:
  - url: s3://models/split-00001-of-00002.gguf
    size: 16
    sha256: 49e9de4e8b31ce0cc3070a16acc2b6dcdcecef2b4589bae953e5b656c53c45ae
  - url: s3://models/split-00002-of-00002.gguf
    size: 17
    sha256: ad57cc48a52ab1f9256f2d9e47c86a707c3f2baf566a899c5fa8d972be4dc226
  cut:
  - url: s3://models/cut.gguf
    size: 33
    sha256: 04e7936aa6ef81282b83269ae128073a939c482c93b046cc109b0e9502edf227
cache:
  .room:
    text: ''
    mtime: 1799076255
  1370567ec063b65e05c3f3144d941820/.lock:
    text: ''
    mtime: 1799076257
  1370567ec063b65e05c3f3144d941820/.size:
    text: '23'
    mtime: 1799076257
  1370567ec063b65e05c3f3144d941820/.use:
    text: ''
    mtime: 1799076255
  1370567ec063b65e05c3f3144d941820/model.gguf:
    text: GGUF pinned by its ETag
    mtime: 1000000000
  999f495362b2b36f930d3f2d6b67ecf4/.lock:
    text: ''
    mtime: 1799076255
  999f495362b2b36f930d3f2d6b67ecf4/.size:
    text: '25'
    mtime: 1799076255
  999f495362b2b36f930d3f2d6b67ecf4/.use:
    text: ''
    mtime: 1799076253
  999f495362b2b36f930d3f2d6b67ecf4/model.gguf:
    text: GGUF pinned by its digest
    mtime: 1000000000
  b545144df11a4b029d9eaab1d0e565f4/.lock:
    text: ''
    mtime: 1799076261
  b545144df11a4b029d9eaab1d0e565f4/.size:
    text: '33'
    mtime: 1799076262
  b545144df11a4b029d9eaab1d0e565f4/.use:
    text: ''
    mtime: 1799076260
  b545144df11a4b029d9eaab1d0e565f4/model.partial:
    text: GGUF whose
    mtime: 1799076262
  b545144df11a4b029d9eaab1d0e565f4/model.saved:
    text: '0'
    mtime: 1799076262
  cf174e66ca5c175379d6e38761accadb/.lock:
    text: ''
    mtime: 1799076259
  cf174e66ca5c175379d6e38761accadb/.size:
    text: '33'
    mtime: 1799076259
  cf174e66ca5c175379d6e38761accadb/.use:
    text: ''
    mtime: 1799076257
  cf174e66ca5c175379d6e38761accadb/model-00001-of-00002.gguf:
    text: GGUF first shard
    mtime: 1000000000
  cf174e66ca5c175379d6e38761accadb/model-00002-of-00002.gguf:
    text: GGUF second shard
    mtime: 1000000000
