// Marker genes between two groups of cells, computed by the kernel or from the genes embedded in an offline page.

import { readSparseGene } from "./genes.js";
import { selectWhere } from "./selection.js";

const PSEUDOCOUNT = 0.5; // added to the total of the smaller group, as in `tl.markers`

/** Return the sorted nonzero values of a `group`, and its counts of zeros and of all values that are not missing. */
function summarizeGroup(cells, values, group) {
  const members = new Float64Array(values.length);
  let nonzeroCount = 0;
  let zeroCount = group.count;
  let sum = 0;
  for (let i = 0; i < cells.length; i++) {
    zeroCount -= group.mask[cells[i]];
    if (!group.mask[cells[i]] || Number.isNaN(values[i])) continue;
    members[nonzeroCount++] = values[i];
    sum += values[i];
  }
  const count = zeroCount + nonzeroCount;
  return { sorted: members.subarray(0, nonzeroCount).sort(), zeroCount, count, mean: sum / count };
}

/** Return the AUC (normalized Mann-Whitney U): the probability that a value of `a` exceeds one of `b`; ties count half. */
function computeAuc(a, b) {
  let negativeCount = 0;
  while (b.sorted[negativeCount] < 0) negativeCount++;
  let lessCount = 0;
  let lessOrEqualCount = 0;
  let uStatistic = a.zeroCount * (b.zeroCount / 2 + negativeCount);
  for (const value of a.sorted) {
    while (b.sorted[lessCount] < value) lessCount++;
    while (b.sorted[lessOrEqualCount] <= value) lessOrEqualCount++;
    uStatistic += (lessCount + lessOrEqualCount) / 2 + (value > 0 ? b.zeroCount : 0);
  }
  return uStatistic / a.count / b.count;
}

/** Compute the statistics of `tl.markers` for the included genes: fold changes of raw counts, or else differences. */
async function computeStatistics(state, a, b) {
  const { includedGeneCount, genesAreCalls, isInLibrary } = state.manifest;
  const { sizes } = await state.readPayload("library");
  const pseudocount =
    sizes && (PSEUDOCOUNT * sizes.length) / Math.min(a.count, b.count) / sizes.reduce((x, y) => x + y);
  const [rankScore, effect, auc] = [[], [], []];
  for (let gene = 0; gene < includedGeneCount; gene++) {
    const { cells, values } = await readSparseGene(state, gene);
    const isRna = sizes && isInLibrary[gene];
    const levels = new Float64Array(values).map((value, i) => {
      if (isRna) return value / sizes[cells[i]];
      if (sizes) return Math.log1p(value);
      return genesAreCalls ? Math.sign(value) : value;
    });
    const [first, second] = [a, b].map((group) => summarizeGroup(cells, levels, group));
    const difference = isRna
      ? Math.log((first.mean + pseudocount) / (second.mean + pseudocount))
      : first.mean - second.mean;
    auc.push(computeAuc(first, second));
    effect.push(sizes ? difference / Math.LN2 : difference);
    rankScore.push(difference * Math.max(Math.sign(difference) * (2 * auc[gene] - 1), 0));
  }
  const genes = state.manifest.genes.slice(0, includedGeneCount);
  return { genes, rankScore, effect, auc, effectName: sizes ? "log2_fold_change" : "difference" };
}

/** Return `a` and `b` without their intersection. If `b` is null, it is the complement of `a`. */
function makeDisjoint(cellCount, a, b) {
  const groups = [
    b ? selectWhere(cellCount, (cell) => a.mask[cell] && !b.mask[cell]) : a,
    selectWhere(cellCount, (cell) => !a.mask[cell] && (!b || b.mask[cell])),
  ];
  // A group that is a subset of the other is compared with their set difference.
  if (b && !groups[0] && groups[1]) return [a, groups[1]];
  if (b && !groups[1] && groups[0]) return [groups[0], b];
  if (groups.includes(null)) throw new Error("A and B must differ. Select other cells for one of them.");
  return [a, b].map((original, i) => (original?.count === groups[i].count ? original : groups[i])); // preserves labels
}

/** Return the genes in descending order of rank score for `a` over `b`, and the disjoint groups that were compared. */
export async function findMarkers(state, a, b) {
  const groups = makeDisjoint(state.cellCount, a, b);
  // The kernel's statistics describe expression and do not apply to mutation calls.
  const usesKernel = state.kernel && !state.manifest.genesAreCalls;
  const statistics = await (usesKernel ? state.kernel.markers(...groups) : computeStatistics(state, ...groups));
  const { genes, rankScore, effect, auc, effectName } = statistics;
  const rows = genes.map((gene, i) => ({ gene, rankScore: rankScore[i], effect: effect[i], auc: auc[i] }));
  const ranked = rows.filter((row) => !Number.isNaN(row.rankScore)).sort((x, y) => y.rankScore - x.rankScore);
  return { ranked, effectName, groups };
}
