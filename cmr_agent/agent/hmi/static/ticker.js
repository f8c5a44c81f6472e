// A worker's timer keeps its pace in a background tab, where the page's own would slow to once a minute.
setInterval(() => postMessage(null), 1000);
