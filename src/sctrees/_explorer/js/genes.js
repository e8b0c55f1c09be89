// The genes of the manifest, whose values are in sparse blocks. `build_genes_payload` writes a block.

/** Return the gene's name, after its symbol if `var` has one. */
export function getGeneLabel({ genes, geneSymbols }, gene) {
  const symbol = geneSymbols[0]?.[gene];
  return symbol && !genes[gene].includes(symbol) ? `${symbol} (${genes[gene]})` : genes[gene];
}

/** Return the `cells` in which `gene` is nonzero, and its `values` there. */
export async function readSparseGene({ manifest, readPayload }, gene) {
  if (gene >= manifest.includedGeneCount) {
    const name = manifest.genes[gene];
    throw new Error(
      `${getGeneLabel(manifest, gene)} did not fit in this page. Write the page again with genes=["${name}"], ` +
        `or with --genes ${name} on the command line.`,
    );
  }
  const { offsets, steps, values } = await readPayload(`genes/${Math.floor(gene / manifest.genesPerBlock)}`);
  const index = gene % manifest.genesPerBlock;
  const cells = steps.slice(offsets[index], offsets[index + 1]);
  for (let i = 1; i < cells.length; i++) cells[i] += cells[i - 1];
  return { cells, values: values.subarray(offsets[index], offsets[index + 1]) };
}

/** Return the gene like an annotation's payload. `isCount` and, for RNA, `library` are set if it holds raw counts. */
export async function readGene(state, gene) {
  const { manifest } = state;
  const [nonzero, library] = await Promise.all([readSparseGene(state, gene), state.readPayload("library")]);
  const values = new Float32Array(state.cellCount);
  nonzero.cells.forEach((cell, i) => {
    values[cell] = nonzero.values[i];
  });
  const isCount = Boolean(library.sizes);
  const name = getGeneLabel(manifest, gene);
  return { name, values, isGene: true, isCount, library: isCount && manifest.isInLibrary[gene] ? library : null };
}
