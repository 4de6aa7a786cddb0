"""Questions about an answer: is it right, what would move it, and how does it play out?"""
