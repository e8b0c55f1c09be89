// The viewer's state and its mutations. Panes and panels subscribe to fields with `watch`.

import { createCallColumn, createCategoricalColumn, createClusterColumn, createNumericColumn } from "./columns.js";
import { readGene } from "./genes.js";
import { computeCellPaint } from "./paint.js";
import { applyEdit, createDendrogramScene, createEmbeddingScene, createRadialScene } from "./scene.js";
import { findMrca, selectClade, unionSelections } from "./selection.js";
import { Tree } from "./tree.js";

/** The initial and reset values of the fields that `manifest.initialView` does not set. */
const DEFAULT_SETTINGS = {
  edits: [],
  clusterCount: 1,
  showSupport: false,
  showLabels: true,
  lasso: false,
  selection: null,
  geneScale: null,
  groupA: null,
  groupB: null,
  markers: null,
};

/** The observable store. `loadInitialView` returns the fields that are not declared here. */
export class State {
  paint = null;
  names = null;
  pendingTaskCount = 0;
  notice = "";
  isDisconnected = false;
  #watchers = [];
  #latestTasks = new Map();

  /** `readPayload(key)` resolves to a payload. `kernel` is null in the offline page. */
  constructor(manifest, treePayload, readPayload, kernel) {
    Object.assign(this, { manifest, readPayload, kernel, annotations: manifest.annotations });
    this.originalTree = Tree.fromChildCounts(treePayload);
    this.cellCount = this.originalTree.cells.length;
    this.nodeNames = new Map(treePayload.labels);
  }

  /** The mask of the selected cells if they get a halo. Dimming the others would falsify a gene's or a scale's colors. */
  get outlined() {
    return ((this.color?.values || this.color?.isGene) && this.selection?.mask) || null;
  }

  /** The mask of the selected cells if the others are dimmed. */
  get highlighted() {
    return (!this.outlined && this.selection?.mask) || null;
  }

  /** The distinct columns that are mapped to color and size. */
  get shownColumns() {
    return [this.color, this.size?.key !== this.color?.key && this.size].filter(Boolean);
  }

  /** Call `callback` now, and whenever one of `fields` is set. */
  watch(fields, callback) {
    this.#watchers.push({ fields, callback });
    callback();
  }

  set(changes) {
    Object.assign(this, changes);
    const fields = Object.keys(changes);
    if (["color", "size", "selection"].some((field) => field in changes)) {
      this.paint = computeCellPaint(this);
      fields.push("paint");
    }
    for (const watcher of this.#watchers)
      if (watcher.fields.some((field) => fields.includes(field))) watcher.callback();
  }

  /** Apply the result of `computeChanges`, unless a later task with this `name` has started. An error sets `notice`. */
  async runTask(name, computeChanges) {
    this.#latestTasks.set(name, computeChanges);
    this.set({ pendingTaskCount: this.pendingTaskCount + 1, notice: "" });
    try {
      const changes = await computeChanges();
      if (changes && this.#latestTasks.get(name) === computeChanges) this.set(changes);
    } catch (error) {
      this.set({ notice: error.message });
    }
    this.set({ pendingTaskCount: this.pendingTaskCount - 1 });
  }

  async #loadScene(layout, getEdits) {
    const tree = this.originalTree;
    const { relativeAngle } = layout === "dendrogram" ? {} : await this.readPayload(`layout/${layout}`);
    return getEdits().reduce(
      applyEdit,
      relativeAngle ? createRadialScene(tree, relativeAngle, layout) : createDendrogramScene(tree),
    );
  }

  async #loadColumn(key, geneScale = null, isSize = false) {
    if (!key) return null;
    const [kind, index] = key.split("/");
    const payload = { ...(await (kind === "gene" ? readGene(this, Number(index)) : this.readPayload(key))), key };
    if (payload.isGene && this.manifest.genesAreCalls && !isSize) return createCallColumn(payload);
    return payload.codes ? createCategoricalColumn(payload) : createNumericColumn(payload, payload.isGene && geneScale);
  }

  async #loadEmbedding(key) {
    const entry = this.manifest.embeddings.find((embedding) => embedding.key === key);
    return entry ? { ...createEmbeddingScene(await this.readPayload(key)), ...entry } : null;
  }

  /** Return the fields of the view that `manifest.initialView` specifies, without edits. */
  async loadInitialView() {
    const { initialView } = this.manifest;
    const [scene, color, size, embedding] = await Promise.all([
      this.#loadScene(initialView.layout, () => []),
      this.#loadColumn(initialView.color, null),
      this.#loadColumn(initialView.size, null, true),
      this.#loadEmbedding(initialView.embedding),
    ]);
    return { ...DEFAULT_SETTINGS, ...initialView, scene, color, size, embedding };
  }

  reset() {
    this.#latestTasks.clear();
    return this.runTask("layout", () => this.loadInitialView());
  }

  setLayout(layout) {
    return this.runTask("layout", async () => ({ layout, scene: await this.#loadScene(layout, () => this.edits) }));
  }

  setColor(key) {
    return this.runTask("color", async () => ({ color: await this.#loadColumn(key, this.geneScale), clusterCount: 1 }));
  }

  /** Change the `scale` of the color column, or its `limits`. The scale of a gene also applies to the next genes. */
  setColorScale(scale, limits = null) {
    const { payload, isGene } = this.color;
    this.set({ color: createNumericColumn(payload, scale, limits), ...(isGene && { geneScale: scale }) });
  }

  /** Read the annotations again, since the notebook may have changed them, and update those that are displayed. */
  async refreshAnnotations() {
    const { annotations } = await this.kernel.listAnnotations();
    this.readPayload.invalidate("obs/");
    if (JSON.stringify(annotations) !== JSON.stringify(this.annotations)) this.set({ annotations });
    for (const field of ["color", "size"]) {
      const column = this[field];
      if (!column?.key.startsWith("obs/")) continue;
      const exists = annotations.some(({ key, isNumeric }) => key === column.key && (isNumeric || field === "color"));
      const current = exists ? await this.#loadColumn(column.key) : null;
      if (this[field] === column && current?.checksum !== column.checksum) this.set({ [field]: current });
    }
  }

  setSize(key) {
    return this.runTask("size", async () => ({ size: await this.#loadColumn(key, this.geneScale, true) }));
  }

  setEmbedding(key) {
    return this.runTask("embedding", async () => ({ embedding: await this.#loadEmbedding(key) }));
  }

  setClusterCount(requestedCount) {
    return this.runTask("color", async () => {
      const payload = await this.readPayload("clusters");
      const clusterCount = Math.min(requestedCount, payload.merged.length);
      return { color: { ...createClusterColumn(payload, clusterCount), key: "clusters" }, clusterCount };
    });
  }

  /** Load the cell names. They are the largest payload, so they are loaded lazily. */
  requestNames() {
    if (!this.#latestTasks.has("names"))
      this.runTask("names", async () => ({ names: (await this.readPayload("names")).names }));
  }

  select(selection, isAdditive = false) {
    if (!this.groupA) this.#latestTasks.delete("markers");
    this.#latestTasks.delete("obs");
    this.set({
      selection: isAdditive ? unionSelections(this.selection, selection) : selection,
      notice: "",
      ...(!this.groupA && { markers: null }), // they describe the previous selection
    });
  }

  /** Return the node of the selected clade, or else the MRCA of the selection. */
  getSelectedNode() {
    return this.selection.node >= 0 ? this.selection.node : findMrca(this.scene.tree, this.selection);
  }

  widenSelection() {
    const { tree } = this.scene;
    const node = this.getSelectedNode();
    const clade = selectClade(tree, tree.cellCount[node] > this.selection.count ? node : tree.findLargerClade(node));
    this.select({ ...clade, narrower: this.selection });
  }

  /** Flip the selected clade, or reroot on the branch above it. */
  edit(kind) {
    const edit = { kind, node: this.getSelectedNode() };
    // A flipped clade keeps its node index. The clade below a new root becomes the root's first child.
    const node = kind === "flip" || this.selection.node < 0 ? this.selection.node : 1;
    this.set({
      edits: [...this.edits, edit],
      scene: applyEdit(this.scene, edit),
      selection: { ...this.selection, node, narrower: null },
    });
  }
}
