import sys

from tvm_tflite_ext.cli.main import main

sys.exit(main())
