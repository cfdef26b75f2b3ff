"""Tables that add up over students, and so over sites. Models and reports read them."""
