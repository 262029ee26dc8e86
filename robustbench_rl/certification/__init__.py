"""Lower bounds on a smoothed victim's return under attack. Nothing here needs torch.

The public names are the closed-form radii of the CAMP paper. `robustbench_rl.certify` gives whole certificates.
"""

from robustbench_rl.certification.radii import local_radius, soft_radius, threshold_radius

__all__ = ["local_radius", "soft_radius", "threshold_radius"]
