"""How sites' parts become one sum: fixed point, masks, tables of statistics and noise."""
