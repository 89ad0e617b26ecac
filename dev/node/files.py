"""Serves a folder of models to the cluster's pods, with Range requests: FOLDER HOST PORT."""

import sys

import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

if __name__ == "__main__":
    folder, host, port = sys.argv[1:]
    app = FastAPI()
    app.mount("/", StaticFiles(directory=folder, follow_symlink=True))
    uvicorn.run(app, host=host, port=int(port))
