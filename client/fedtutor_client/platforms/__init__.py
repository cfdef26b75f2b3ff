"""Learning platforms: answers by xAPI, from a record store or from Moodle, and sign-in by LTI."""
