/** @file The map of calls: a scatter plot of their projection, with lasso selection. */

const MARGIN_PIXELS = 20;

/** The scatter plot on one canvas. */
export class CallMap {
  /** @type {{id: string, x: number, y: number, label: string}[]} In canvas pixels. */
  points = [];
  #lassoPath = null;

  /**
   * @param {HTMLCanvasElement} canvas A square canvas.
   * @param {(label: string) => string} getColour
   * @param {(id: string) => boolean} isSelected
   * @param {(ids: string[]) => void} onSelect Receives the IDs of the points inside a lasso.
   */
  constructor(canvas, getColour, isSelected, onSelect) {
    Object.assign(this, { canvas, getColour, isSelected, context: canvas.getContext("2d") });
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#lassoPath = new Path2D();
      this.#extendLasso(event);
    };
    canvas.onpointermove = (event) => this.#lassoPath && this.#extendLasso(event);
    canvas.onpointerup = () => {
      const enclosedPoints = this.points.filter(({ x, y }) =>
        this.context.isPointInPath(this.#lassoPath, x, y)
      );
      this.#lassoPath = null;
      onSelect(enclosedPoints.map((point) => point.id));
    };
  }

  /** Replaces the points and draws them. Each is `[id, x, y, label]`, with x and y from 0 to 1. */
  setPoints(points) {
    const toPixels = (fraction) =>
      MARGIN_PIXELS + fraction * (this.canvas.width - 2 * MARGIN_PIXELS);
    this.points = points.map(([id, x, y, label]) => ({
      id,
      x: toPixels(x),
      y: toPixels(y),
      label,
    }));
    this.draw();
  }

  /** Draws the points in their class colours, outlines the selected ones, and draws the lasso. */
  draw() {
    const { context, canvas } = this;
    const radius = this.points.length > 600 ? 4 : 6;
    context.clearRect(0, 0, canvas.width, canvas.height);
    context.strokeStyle = "white";
    context.lineWidth = 2;
    for (const { id, x, y, label } of this.points) {
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fillStyle = this.getColour(label);
      context.fill();
      if (this.isSelected(id)) context.stroke();
    }
    if (this.#lassoPath) context.stroke(this.#lassoPath);
  }

  #extendLasso(event) {
    const scale = this.canvas.width / this.canvas.clientWidth;
    this.#lassoPath.lineTo(event.offsetX * scale, event.offsetY * scale);
    this.draw();
  }
}
