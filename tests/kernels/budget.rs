//! No kernel spills, or grows past `kernels/budget.txt`, which is what `scripts/kernel-resources` printed.

use pagescan_kernels::resources;

#[test]
fn kernels_keep_to_their_budgets() {
    let budgets: Vec<Vec<&str>> =
        include_str!("../../kernels/budget.txt").lines().map(|line| line.split_whitespace().collect()).collect();
    let all = resources::measure().unwrap();
    assert_eq!(all.len(), budgets.len() - 1, "each kernel has a budget for each architecture");
    for (used, budget) in all.iter().zip(&budgets[1..]) {
        let number = |at: usize| budget[at].parse::<u32>().unwrap();
        assert_eq!((used.kernel.as_str(), used.architecture), (budget[0], number(1)));
        assert!(used.registers <= number(2) && used.shared_bytes <= number(3), "{used:?} exceeds {budget:?}");
        assert_eq!(used.spilled_bytes, 0, "{used:?}");
    }
}
