// The WebGL2 renderer. A display list is uploaded once, as a texture; a camera move changes only uniforms.

import { MARK_STRIDE } from "./display-list.js";

const MARKS_PER_ROW = 1024; // a display list's capacity is a multiple of this

const VERTEX_SHADER = `#version 300 es
uniform highp sampler2D marks;
uniform vec2 focus, zoom, halfSize;
uniform float curvature, radius, pixelRatio;
out vec2 local;
flat out vec2 shape;
flat out vec4 color;

vec2 project(vec2 position) {
  vec2 v = zoom * (position - focus);
  return pixelRatio * radius * v / (1.0 + sqrt(1.0 + curvature * dot(v, v)));
}

void main() {
  int mark = gl_VertexID / 6;
  int corner = gl_VertexID % 3 + gl_VertexID % 6 / 3; // two triangles: 0 1 2, 1 2 3
  ivec2 texel = ivec2(2 * (mark % ${MARKS_PER_ROW}), mark / ${MARKS_PER_ROW});
  vec4 ends = texelFetch(marks, texel, 0), style = texelFetch(marks, texel + ivec2(1, 0), 0);
  vec2 start = project(ends.xy), span = project(ends.zw) - start;
  float width = style.x * pixelRatio;
  shape = vec2(length(span), max(width, 1.0) / 2.0);
  float pad = shape.y + 0.5;
  local = vec2(corner < 2 ? -pad : shape.x + pad, corner % 2 == 0 ? -pad : pad);
  vec2 along = shape.x > 0.0 ? span / shape.x : vec2(1, 0);
  gl_Position = vec4((start + local.x * along + local.y * vec2(-along.y, along.x)) / halfSize, 0, 1);
  int rgb = int(style.y);
  color = vec4(vec3(rgb >> 16, (rgb >> 8) & 255, rgb & 255) / 255.0, min(width, 1.0));
}`;

const FRAGMENT_SHADER = `#version 300 es
precision highp float;
in vec2 local;
flat in vec2 shape;
flat in vec4 color;
out vec4 pixel;

void main() {
  float dist = length(vec2(local.x - clamp(local.x, 0.0, shape.x), local.y));
  pixel = vec4(color.rgb, 1) * color.a * clamp(shape.y + 0.5 - dist, 0.0, 1.0);
}`;

export class Renderer {
  #textures = new Map();

  constructor(canvas) {
    const gl = canvas.getContext("webgl2", { antialias: false, depth: false });
    if (!gl) {
      throw new Error(
        "The tree explorer needs WebGL2, which this browser does not offer. Use a current Chrome, Edge, Firefox or " +
          "Safari, and turn on graphics acceleration in its settings.",
      );
    }
    this.gl = gl;
    this.program = gl.createProgram();
    for (const [type, source] of [
      [gl.VERTEX_SHADER, VERTEX_SHADER],
      [gl.FRAGMENT_SHADER, FRAGMENT_SHADER],
    ]) {
      const shader = gl.createShader(type);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    gl.enable(gl.BLEND);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    gl.clearColor(1, 1, 1, 1);
  }

  /** Replace all textures by those of `displayLists`. */
  upload(...displayLists) {
    const { gl } = this;
    for (const texture of this.#textures.values()) gl.deleteTexture(texture);
    this.#textures = new Map(displayLists.map((displayList) => [displayList, gl.createTexture()]));
    for (const [{ marks, count }, texture] of this.#textures) {
      gl.bindTexture(gl.TEXTURE_2D, texture);
      gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
      gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
      const width = (MARKS_PER_ROW * MARK_STRIDE) / 4;
      const height = Math.ceil(count / MARKS_PER_ROW) || 1;
      gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32F, width, height, 0, gl.RGBA, gl.FLOAT, marks);
    }
  }

  draw(displayList) {
    const { gl } = this;
    const { camera, origin } = displayList;
    const [width, height] = [camera.width, camera.height].map((pixels) => Math.round(pixels * devicePixelRatio));
    if (gl.canvas.width !== width || gl.canvas.height !== height) Object.assign(gl.canvas, { width, height });
    const uniforms = {
      focus: [camera.focusX - origin.x, camera.focusY - origin.y],
      zoom: [camera.zoomX, camera.zoomY],
      halfSize: [width / 2, height / 2],
      curvature: [camera.curvature],
      radius: [camera.radius],
      pixelRatio: [devicePixelRatio],
    };
    for (const [name, values] of Object.entries(uniforms)) {
      gl[`uniform${values.length}fv`](gl.getUniformLocation(this.program, name), values);
    }
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.bindTexture(gl.TEXTURE_2D, this.#textures.get(displayList));
    gl.drawArrays(gl.TRIANGLES, 0, 6 * displayList.count);
  }
}
